"""Projects as people lay them out. Each workload returns the K that it has imported."""

WORKLOAD = """
import samebits, torch
{imports}

@samebits.workload(inputs=lambda: (torch.ones(1),))
def scaled(x):
    return x * K
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def project(folder, file, imports, others):
    write(folder, others | {file: WORKLOAD.format(imports=imports)})
    return folder / file
