"""The result of one of the doctor's checks."""

from dataclasses import dataclass
from enum import StrEnum


class DiagnosisLevel(StrEnum):
    OK = "ok"
    WARNING = "warning"  # sweeps work, but perhaps not as their user expects
    PROBLEM = "problem"
    UNCHECKED = "unchecked"  # nothing is known either way


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    outcome: DiagnosisLevel
    message: str
    advice: str = ""  # what to do; every warning and problem has some


def sentence(error: object) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."
