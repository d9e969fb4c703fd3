"""Inject faults into real jobs, and check that no trial and no model is lost.

    sudo python scripts/chaos.py trials [--trials 2000] [--faults 100] [--outage 120]
    python scripts/chaos.py models [--runs 40] [--seconds 8]

`trials` runs one job while its workers, coordinator and database are killed, frozen and
partitioned. It needs Linux, root and iproute2; see chaos_trials.py.

`models` runs timed jobs whose workers are paused, killed, slowed or late; see chaos_models.py.
"""

import argparse

from chaos_models import check_models
from chaos_trials import check_trials

CHECKS = {"trials": check_trials, "models": check_models}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    defaults = {"trials": 2000, "faults": 100, "outage": 120, "runs": 40, "seconds": 8, "seed": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    CHECKS[args.check](args)


if __name__ == "__main__":
    main()
