"""Model selection in which all fits on one data set share their kernel values."""
