"""Several tokens in one call give what as many calls of one token give."""

import pytest
from support import subject
from verification.decoder_models import CAUSAL, UNMASKED, decoder

from shapewright.errors import Mismatch
from shapewright.verification import check_decoding


def test_a_causal_decoder_equals_its_own_steps():
    found = check_decoding(subject(decoder("seq", "past", CAUSAL)), {"seq": 1, "past": 8})
    assert found.complete and [(dict(c.sizes), c.partial) for c in found.checks] == [({"seq": 5}, False)]


@pytest.mark.parametrize("past, baked", [("past", {"seq": 1, "past": 8}), (8, {"seq": 1})])
def test_a_step_that_was_freed_without_a_causal_mask_is_caught(past, baked):
    with pytest.raises(Mismatch, match="own steps of one token") as caught:
        check_decoding(subject(decoder("seq", past, UNMASKED)), baked)
    assert "several tokens" in caught.value.hint


def test_with_a_cache_of_fixed_length_only_the_first_token_is_compared():
    (check,) = check_decoding(subject(decoder("seq", 8, CAUSAL)), {"seq": 1}).checks
    assert check.partial


def test_the_law_is_not_asked_of_a_model_whose_tokens_see_each_other_in_the_original():
    assert check_decoding(subject(decoder("seq", "past", UNMASKED)), {"seq": 4, "past": 8}) is None


def test_the_law_is_not_asked_unless_the_new_tokens_were_freed():
    assert check_decoding(subject(decoder(1, "past")), {"past": 8}) is None
    assert check_decoding(subject("(float[1, n] x) => (float[] y) { y = Relu(x) }"), {"n": 1}) is None
