"""One errand, run through each real tracing package against a model on loopback.

To record the spans in tests/data/producers again:

    bash tests/integration/install/producers.sh --all
    python -m tests.integration.producers.run [PRODUCER...]
"""
