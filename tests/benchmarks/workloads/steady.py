from ops import OPS, pair

import samebits

for seed in range(1640):
    samebits.workload(inputs=pair(seed, grad=True), name=f"steady {seed}")(OPS[seed % len(OPS)])
