from andy_engine.cli.main import main

main()
