# Sweeps this machine's AMD cards: docker compose -f compose.yaml -f amd.yaml up
services:
  samebits:
    image: samebits-rocm:0.1.0
    build: { args: { BUILD: rocm } }
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GROUP:?set it to the output of stat -c %g /dev/dri/renderD128}"]
