from otel_agents._cli.main import main

main()
