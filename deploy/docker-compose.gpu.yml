# Adds an NVIDIA GPU: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# The host needs NVIDIA's driver and Container Toolkit.
services:
  spillway:
    image: spillway:${CUDA_TARGET:-cuda13}
    build:
      target: ${CUDA_TARGET:-cuda13}
      args:
        CUDAARCHS: ${CUDAARCHS:-}
    environment:
      # With `auto`, a GPU that cannot be used would leave a slow server that looks healthy.
      SPILLWAY_DEVICE: ${SPILLWAY_DEVICE:-cuda}
    # Offloaded experts lie in pinned memory.
    ulimits:
      memlock: {soft: -1, hard: -1}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPU_ID:-0}"]
              capabilities: [gpu]
