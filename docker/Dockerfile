# From the repository's root: docker build -f docker/Dockerfile --target cpu|cuda13|cuda12 .
# docs/deployment.md says which target suits which cards.

FROM docker.io/library/debian:12-slim AS debian
# Only the toolkits are taken from NVIDIA's images, so that all targets share one system.
FROM docker.io/nvidia/cuda:13.0.2-devel-ubuntu24.04 AS cuda13-toolkit
FROM docker.io/nvidia/cuda:12.9.1-devel-ubuntu24.04 AS cuda12-toolkit

FROM debian AS sources
WORKDIR /src
# bundle.sh would install these itself, but again after every change to a source file.
COPY scripts/lib scripts/lib
RUN bash -c 'source scripts/lib/common.sh && install_packages "${server_packages[@]}" "${bundle_packages[@]}"'
COPY . .
# The URL of a mirror's copy; see docs/building.md.
ARG XGRAMMAR_ARCHIVE
ARG GGUF_ARCHIVE
ENV CCACHE_DIR=/ccache XGRAMMAR_ARCHIVE=$XGRAMMAR_ARCHIVE GGUF_ARCHIVE=$GGUF_ARCHIVE

FROM sources AS cpu-build
ARG JOBS
RUN --mount=type=cache,target=/ccache CUDACXX=none scripts/bundle.sh

FROM sources AS cuda13-build
ARG JOBS
ARG CUDAARCHS
RUN --mount=type=cache,target=/ccache \
    --mount=type=bind,from=cuda13-toolkit,source=/usr/local/cuda-13.0,target=/usr/local/cuda \
    docker/build-with-cuda.sh 13

FROM sources AS cuda12-build
ARG JOBS
ARG CUDAARCHS
RUN --mount=type=cache,target=/ccache \
    --mount=type=bind,from=cuda12-toolkit,source=/usr/local/cuda-12.9,target=/usr/local/cuda \
    docker/build-with-cuda.sh 12

FROM debian AS runtime
# The notice itself comes with the bundle, as /opt/spillway/LICENSE.
LABEL org.opencontainers.image.licenses=Apache-2.0
COPY --from=sources /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /cache --shell /usr/sbin/nologin spillway \
    && install -d -o spillway -g spillway /cache && mkdir /models
# A chat's history would lie in /cache, which containers share.
ENV PATH=/opt/spillway/bin:/usr/local/bin:/usr/bin:/bin \
    XDG_CACHE_HOME=/cache \
    SPILLWAY_NO_HISTORY=true \
    SPILLWAY_HOST=0.0.0.0
# By number, which Kubernetes needs to see that it is not root.
USER 10001:10001
VOLUME /cache
EXPOSE 8000 8001
# Failures count only after the first success or the start period, which allows for a download.
HEALTHCHECK --interval=10s --timeout=10s --retries=3 --start-period=6h CMD ["spillway", "health"]
ENTRYPOINT ["spillway"]
CMD ["serve"]

FROM runtime AS cuda-runtime
# `utility` brings NVML. Some clusters mount the driver in /usr/local/nvidia instead of using NVIDIA's
# runtime. What the driver compiles from PTX is kept with the models, for the next start.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    CUDA_CACHE_PATH=/cache/cuda

FROM cuda-runtime AS cuda13
COPY --from=cuda13-build /src/build/cublas /usr/local/cuda/lib64
COPY --from=cuda13-build /src/build/bundle /opt/spillway

FROM cuda-runtime AS cuda12
COPY --from=cuda12-build /src/build/cublas /usr/local/cuda/lib64
COPY --from=cuda12-build /src/build/bundle /opt/spillway

# The last stage is the default target.
FROM runtime AS cpu
COPY --from=cpu-build /src/build/bundle /opt/spillway
