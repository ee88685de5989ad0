# The image for rayjob.yaml and rayservice.yaml. Never built: see docs/support.md.
#   docker build -f configs/kuberay/Dockerfile -t rlmt:0.2.0 .
FROM python:3.14-slim
# KubeRay's probes call wget, and Triton compiles vLLM's kernels.
RUN apt-get update && apt-get install -y --no-install-recommends build-essential wget && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home ray
COPY pyproject.toml README.md LICENSE /src/
COPY rlmt /src/rlmt
COPY actors /src/actors
COPY serve /src/serve
RUN pip install --no-cache-dir torch==2.14.0 && pip install --no-cache-dir '/src[vllm,comet]'
# COMET pins libraries far older than rlmt's, and works without those pins.
RUN pip install --no-cache-dir --no-deps unbabel-comet==2.2.7
# Without nvcc in the image, vLLM would turn FlashInfer's kernels off.
RUN vllm download-kernels
USER ray
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
