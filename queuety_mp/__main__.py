from queuety_mp.cli import main

main()
