"""Proving that a fault cannot change any output, for any input of the node's type."""

from refmodel.faults.proofs.prover import Prover
from refmodel.faults.proofs.same_outputs import Verdict

__all__ = ["Prover", "Verdict"]
