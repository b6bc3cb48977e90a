import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import rel_entr, softmax
from scipy.stats import entropy
from trl.experimental.sdpo import loss_utils

from washout.losses import entropy_aware_loss, generalized_jsd, taid_loss
from washout.losses.taid import TaidSchedule


@pytest.fixture
def logits():
    generator = torch.Generator().manual_seed(0)
    student, teacher = (
        torch.randn(2, 2, 5, 40, generator=generator) * torch.tensor([1, 2, 3, 8, 20.0])[:, None]
    )
    return student.requires_grad_(), teacher


@pytest.mark.parametrize("top_k", [None, 7])
@pytest.mark.parametrize("alpha", [0.0, 0.3, 0.5, 1.0])
def test_jsd_and_its_gradient_equal_trls(logits, alpha, top_k):
    student, teacher = (side.double() for side in logits)
    student, teacher = student[:, :3], teacher[:, :3]
    ours = generalized_jsd(student.log_softmax(-1), teacher.log_softmax(-1), alpha, top_k)
    if top_k:
        theirs = loss_utils.compute_topk_self_distillation_loss(
            student, teacher, distillation_alpha=alpha, distillation_topk=top_k, distillation_add_tail=True
        )
    else:
        theirs = loss_utils.compute_full_logit_self_distillation_loss(
            student, teacher, distillation_alpha=alpha
        )
    close = {"atol": 1e-4, "rtol": 1e-4, "check_dtype": False}
    torch.testing.assert_close(ours, theirs, **close)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), student)[0] for loss in (ours, theirs)), **close
    )


def test_jsd_equals_scipys_and_stays_finite_on_peaked_distributions(logits):
    student, teacher = (side.log_softmax(-1) for side in logits)
    expected = jensenshannon(student.detach().double().exp(), teacher.double().exp(), axis=-1) ** 2
    assert generalized_jsd(student, teacher).detach().numpy() == pytest.approx(expected, abs=1e-5)
    generalized_jsd(student, teacher, top_k=3).sum().backward()
    assert logits[0].grad.isfinite().all()


def test_taid_follows_its_formula(logits):
    student, teacher = logits
    blended = softmax(0.4 * student.detach().double().numpy() + 0.6 * teacher.double().numpy(), axis=-1)
    ours = taid_loss(student.log_softmax(-1), teacher.log_softmax(-1), 0.6)
    expected = rel_entr(blended, student.detach().double().softmax(-1).numpy()).sum(-1)
    assert ours.detach().numpy() == pytest.approx(expected, abs=1e-4)
    ours.sum().backward()
    # With the target held still, the gradient is that of a cross-entropy.
    assert student.grad.numpy() == pytest.approx(student.detach().softmax(-1).numpy() - blended, abs=1e-5)


def test_taids_share_never_falls_behind_the_ramp_and_ends_at_one():
    schedule = TaidSchedule()
    for step in range(1, 11):
        schedule.advance(1 / step, step / 10)
        assert schedule.teacher_share >= 0.4 + 0.06 * step - 1e-12
    assert schedule.teacher_share == 1
    slow = TaidSchedule(last_loss=1.0)
    slow.advance(1.0, 0.0)
    assert slow.teacher_share == pytest.approx(0.4 + 5e-4 * 0.5 * 0.6)


def test_the_forward_term_is_added_only_where_the_teacher_is_unsure(logits):
    student, teacher = (side.detach().double().softmax(-1) for side in logits)
    unsure = entropy(teacher, axis=-1) > 0.8
    assert unsure.any() and not unsure.all()
    expected = entropy(student, teacher, axis=-1) + unsure * entropy(teacher, student, axis=-1)
    assert entropy_aware_loss(student.log(), teacher.log(), top_k=40).numpy() == pytest.approx(expected)
