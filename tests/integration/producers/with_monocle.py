import sys

import errands
from monocle_apptrace import setup_monocle_telemetry

setup_monocle_telemetry("parcels", span_processors=errands.processors())
for scenario in sys.argv[1:]:
    if scenario.startswith("langgraph_"):
        errands.langgraph(scenario.removeprefix("langgraph_"))
    else:
        getattr(errands, scenario)(errands.get_parcel)
