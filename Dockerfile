# The wheels bring the CUDA libraries, and the NVIDIA container toolkit brings the driver:
#   docker build -t gpusvm . && docker run --rm --gpus all gpusvm
FROM python:3.14-slim

ARG CUDA_EXTRA=cuda13
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY pyproject.toml README.md /src/
COPY gpusvm /src/gpusvm
COPY kernels_cuda /src/kernels_cuda
RUN pip install --no-cache-dir "/src[${CUDA_EXTRA},plot,tables]" \
    && useradd --create-home --uid 1000 gpusvm

USER 1000
WORKDIR /home/gpusvm
# The loops serve this kind of processor. On another, they are compiled again in the background.
RUN gpusvm compile
CMD ["python", "-m", "gpusvm.demo"]
