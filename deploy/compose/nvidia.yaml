# Sweeps this machine's NVIDIA cards: docker compose -f compose.yaml -f nvidia.yaml up
services:
  samebits:
    image: samebits-cuda:0.1.0
    build: { args: { BUILD: cuda } }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
