"""The hyperparameters that fix a one-pass network, and the array sizes for which it is compiled."""

from dataclasses import dataclass
from typing import NamedTuple

from sparc_jax.chem.molecule import MAX_ATOMS


class Size(NamedTuple):
    """The capacity of a padded example. `fragments` and `ions` are also the budget of its enumeration."""

    atoms: int
    bonds: int
    fragments: int
    ions: int


_FIXED_BUDGETS = (Size(32, 36, 256, 896), Size(64, 72, 256, 896), Size(MAX_ATOMS, 240, 256, 896))
_SCALED_BUDGETS = (Size(32, 36, 256, 896), Size(64, 72, 512, 1536), Size(MAX_ATOMS, 240, 1024, 2560))


@dataclass(frozen=True)
class Architecture:
    """The hyperparameters of a network. The defaults are those of model format 2, which stores the first three.

    Attributes:
        hidden: Width of an atom's state.
        rounds: Rounds of message passing.
        dropout: The dropout rate used in training.
        fragment_width: Width of a fragment's state; 0 for three quarters of `hidden`.
        ion_width: Width of an ion's state; 0 for three eighths of `hidden`.
        condition_width: Width of a spectrum's condition embedding; 0 for `hidden`.
        lab_width: Length of the lab vector; 0 if the network has no such input.
        cascade_steps: The maximum number of consecutive small losses in the cascade.
        has_ion_context: Whether an ion's state depends on its cheapest fragment, and its intensity is rescaled
            after the cascade, so that an intermediate ion can be weaker than its products.
        scales_budget: Whether larger molecules get more fragments and ions.
        mixes_energies: Whether a stepped energy is predicted as the mixture of its steps instead of at their mean.
    """

    hidden: int = 128
    rounds: int = 4
    dropout: float = 0.3
    fragment_width: int = 0
    ion_width: int = 0
    condition_width: int = 0
    lab_width: int = 0
    cascade_steps: int = 1
    has_ion_context: bool = False
    scales_budget: bool = False
    mixes_energies: bool = False

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The sizes for which the network is compiled, in ascending order."""
        return _SCALED_BUDGETS if self.scales_budget else _FIXED_BUDGETS

    def select_size(self, atom_count: int, bond_count: int) -> Size:
        """Return the smallest size that fits a molecule. Only cages have more bonds than the largest allows."""
        fitting = (size for size in self.sizes if atom_count <= size.atoms and bond_count <= size.bonds)
        return next(fitting, self.sizes[-1]._replace(bonds=3 * MAX_ATOMS))
