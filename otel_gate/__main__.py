from otel_gate.cli import main

main()
