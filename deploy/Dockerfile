# The daemon's and the Ray nodes' image, in four builds: cpu, cuda, rocm and xpu.
#
#   docker build --file deploy/Dockerfile --build-arg BUILD=cuda --tag samebits-cuda:0.1.0 .
#
# Ray joins only nodes with the same Ray and Python, down to the patch. So every build takes Python
# from one image, and Ray and torch's version from constraints.txt.
ARG BUILD=cpu
ARG PYTHON_IMAGE=docker.io/library/python:3.11.14-slim-bookworm

FROM ${PYTHON_IMAGE} AS python

FROM python AS for-cpu
ENV BUILD_INDEX=https://download.pytorch.org/whl/cpu

# The wheels bring CUDA, and NVIDIA's container toolkit brings the driver. GKE mounts the
# driver in /usr/local/nvidia instead, and sets no path to it.
FROM python AS for-cuda
ENV BUILD_INDEX=https://download.pytorch.org/whl/cu130 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# The wheels bring ROCm.
FROM python AS for-rocm
ENV BUILD_INDEX=https://download.pytorch.org/whl/rocm7.2
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libdrm-amdgpu1 libelf1 libnuma1 \
    && rm -rf /var/lib/apt/lists/*

# The wheels bring SYCL but not Level Zero, which Intel packages for Ubuntu.
FROM docker.io/library/ubuntu:24.04 AS for-xpu
ENV BUILD_INDEX=https://download.pytorch.org/whl/xpu LANG=C.UTF-8
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates gpg-agent software-properties-common \
    && add-apt-repository --yes ppa:kobuk-team/intel-graphics \
    && apt-get install --yes --no-install-recommends \
        intel-ocloc intel-opencl-icd libze-dev libze-intel-gpu1 libze1 \
        libbz2-1.0 libffi8 liblzma5 libreadline8t64 libsqlite3-0 libssl3t64 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=python /usr/local /usr/local
RUN ldconfig

FROM for-${BUILD}
# Inductor and Triton compile as they run. tini reaps the processes that runners leave.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 samebits \
    && useradd --uid 10001 --gid samebits --create-home --shell /usr/sbin/nologin samebits \
    && install -d -o samebits -g samebits -m 700 /var/lib/samebits

WORKDIR /usr/src/samebits
COPY constraints.txt ./
ARG TORCH_INDEX=${BUILD_INDEX}
RUN pip install --no-cache-dir --index-url "${TORCH_INDEX}" "$(grep '^torch==' constraints.txt)"
COPY README.md pyproject.toml ./
COPY clients/python clients/python
COPY daemon daemon
RUN pip install --no-cache-dir --constraint constraints.txt '.[daemon,postgres]'
COPY deploy/samebits-ray-node deploy/samebits-sweep-worker /usr/local/bin/

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV HOME=/home/samebits SAMEBITS_HOME=/var/lib/samebits
WORKDIR /home/samebits
EXPOSE 7447 9447
ENTRYPOINT ["tini", "--"]
CMD ["samebits", "serve", "--settings", "/etc/samebits/settings/samebits.toml"]
