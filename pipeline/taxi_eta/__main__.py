"""python -m taxi_eta"""

from taxi_eta.commands.cli import main

if __name__ == "__main__":
    main()
