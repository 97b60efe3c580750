from modelctl.cli.app import main

raise SystemExit(main())
