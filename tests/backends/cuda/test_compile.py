"""Every kernel variant compiles through NVRTC for every supported card, and fits its limits."""

import pytest

from bench.gpu_compile import compile_for
from gpusvm.backends.cuda.first_use import every_program
from gpusvm.backends.cuda.programs import all_programs
from gpusvm.backends.cuda.tuning import BOX_BYTES, tensor_tiles, tuning_for
from tests.emulator.device import CARDS

pytestmark = pytest.mark.host_only

REGISTERS_PER_BLOCK = 65536
BLACKWELL = [CARDS["H100"]._replace(architecture=100), CARDS["RTX 3070"]._replace(architecture=120)]


def programs_of(card):
    """On an H100, with the tiles that the sweep tries as well."""
    swept = all_programs(tensor_tiles(card)) if card == CARDS["H100"] else []
    chosen = every_program(tuning_for(card))
    return dict.fromkeys([*chosen, *(each for each in swept if each.file == "update.cu")])


def dynamic_shared_bytes(program, card):
    if "solve" in program.signatures():
        return tuning_for(card).working_set * BOX_BYTES
    tile, real = program.variant.tile, program.variant.real
    return tile.prediction_bytes(real) if "predict" in program.signatures() else tile.shared_bytes


@pytest.mark.parametrize(
    ("card", "program"),
    [
        pytest.param(card, program, id=f"sm_{card.architecture}-{program.name}")
        for card in [*CARDS.values(), *BLACKWELL]
        for program in programs_of(card)
    ],
)
def test_compiles_within_the_cards_limits(card, program):
    compiled = compile_for(program, card.architecture)
    assert "warning" not in compiled.log.lower()
    assert set(compiled.usage()) == set(program.signatures())
    for name, used in compiled.usage().items():
        threads = program.signatures()[name].max_threads
        assert -(-used.registers // 8) * 8 * threads <= REGISTERS_PER_BLOCK
        assert used.static_shared_bytes + dynamic_shared_bytes(program, card) <= card.shared_bytes
