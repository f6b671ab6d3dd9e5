from ulna.cli import main

raise SystemExit(main())
