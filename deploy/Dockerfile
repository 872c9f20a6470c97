# Any Debian-like base with Python 3.11 or later. It needs no CUDA, because torch's wheels bring their own.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
# For the CPU variant: TORCH=torch==2.13.0+cpu, DEVICE=cpu, and one of pip's variables to say where that wheel is.
ARG TORCH=torch==2.13.0
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
ENV PATH=/opt/gradwire/bin:$PATH
# torch comes first, so that a change to the source reuses its layer. TORCH holds the version.
# hadolint ignore=DL3013
RUN python3 -m venv /opt/gradwire && pip install --no-cache-dir --quiet "${TORCH}"
WORKDIR /source
COPY README.md pyproject.toml ./
COPY protos protos
COPY client client
COPY server server
# This installs a folder, which has no version to pin.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --quiet ".[server]" \
    && rm -rf /opt/gradwire/lib/python3*/site-packages/torch/include /opt/gradwire/lib/python3*/site-packages/torch/test

FROM ${BASE}
# Not "auto": a container that was given no GPU should fail, and not quietly compute on its CPU.
ARG DEVICE=cuda
# On a GPU, Triton builds its launchers with a C compiler, for our kernels and for some of torch's own.
# hadolint ignore=DL3008
RUN if [ "${DEVICE}" != cpu ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin gradwire
COPY --from=build /opt/gradwire /opt/gradwire
COPY deploy/healthcheck.py /opt/gradwire/healthcheck.py
# CUDA and Triton cache compiled kernels under HOME, and GKE mounts the driver under /usr/local/nvidia.
# On this address, the server starts only with a token, a client CA or --allow-anonymous.
ENV PATH=/opt/gradwire/bin:$PATH \
    HOME=/tmp \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    GRADWIRE_SERVER_DEVICE=${DEVICE} \
    GRADWIRE_SERVER_LISTEN=0.0.0.0:50051 \
    GRADWIRE_SERVER_HEALTH_LISTEN=127.0.0.1:50052
USER 10001:10001
EXPOSE 50051
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s CMD ["python3", "/opt/gradwire/healthcheck.py"]
# No shell stands in between, so SIGTERM reaches the server and it drains.
ENTRYPOINT ["gradwire-server"]
