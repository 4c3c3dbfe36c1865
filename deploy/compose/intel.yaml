# Sweeps this machine's Intel cards: docker compose -f compose.yaml -f intel.yaml up
services:
  samebits:
    image: samebits-xpu:0.1.0
    build: { args: { BUILD: xpu } }
    devices: [/dev/dri]
    group_add: ["${RENDER_GROUP:?set it to the output of stat -c %g /dev/dri/renderD128}"]
