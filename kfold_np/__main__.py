from kfold_np.cli.main import main

raise SystemExit(main())
