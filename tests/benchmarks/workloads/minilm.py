from transformers import AutoModel, AutoTokenizer

import samebits

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The same inputs should give the same bits.", "Do they?"]


def texts():
    return AutoTokenizer.from_pretrained(NAME)(TEXTS, return_tensors="pt", padding=True)


model = AutoModel.from_pretrained(NAME)
samebits.workload(inputs=texts, name="minilm", invariant="batch", skip=["backward", "gradcheck"])(
    model
)
