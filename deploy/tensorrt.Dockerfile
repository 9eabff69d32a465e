# The `lumenbridge` command for a host with an NVIDIA GPU and the NVIDIA Container Toolkit:
#
#   docker build -f deploy/tensorrt.Dockerfile -t lumenbridge .
#   docker run --rm --gpus all --user "$(id -u)" -v "$PWD:/data" lumenbridge build-engine stem.onnx -o stem.engine
#
# TensorRT and the CUDA libraries come as Python packages. The host supplies only the driver.

FROM python:3.12-bookworm AS wheel
WORKDIR /source
COPY CMakeLists.txt LICENSE pyproject.toml ./
COPY docs/lumenbridge.md docs/
COPY cmake cmake
COPY python python
COPY src src
RUN pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.12-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[vision,tensorrt]"
# Whichever user runs it can write to /tmp, and PyTorch asks for that user's name.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility HF_HOME=/tmp/huggingface USER=lumenbridge
USER 65534
WORKDIR /data
ENTRYPOINT ["lumenbridge"]
CMD ["--help"]
