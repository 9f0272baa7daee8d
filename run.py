"""python run.py --env Hopper-v4 --K 4. The same program as `kfold-np` and `python -m kfold_np`."""

from kfold_np.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
