"""A second-order finish, on the host in float64, for problems on which SMO stalls."""
