"""python -m hyperdum_ros, for where the `hyperdum` script is not on the path."""

from hyperdum_ros.cli.main import main

main()
