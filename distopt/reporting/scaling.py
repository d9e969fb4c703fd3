"""Describe the rescaling that the report's parameters need in plain LightGBM."""

from distopt.schemas import Params


def describe_scaling(scaling: Params, has_offsets: bool) -> str | None:
    """Return the report's line for the `Scaling` fields in `scaling`, or None if it is empty."""
    steps = []
    if "weight_divisor" in scaling:
        steps.append(f"divide the weights by {scaling['weight_divisor']:.15g}")
    if "target_offset" in scaling:
        offsets = "each row's offset and " if has_offsets else ""
        steps.append(f"subtract {offsets}{scaling['target_offset']:.15g} from the target")
    if "target_divisor" in scaling:
        steps.append(f"divide the target by {scaling['target_divisor']:.15g}")
    if "initial_scores" in scaling:
        scores = ", ".join(f"{score:.15g}" for score in scaling["initial_scores"])
        steps.append(f"start from an init_score of {scores}")
    if "loss_divisor" in scaling:
        steps.append(f"divide the gradients and hessians by {scaling['loss_divisor']:.15g}")
    if not steps:
        return None
    return (
        f"To train with the parameters yourself, {' and '.join(steps)}. The saved model predicts "
        "in your own units."
    )
