"""The runtime: it runs an agent so that the run survives a crash. Each part imports those below.

api         `run`, `resume`, `fork` and `replay`
lifecycle/  preflight checks, the driver that wires the parts together, maintenance
agent       the definition of an agent, and finding it again
context     `Context`, through which an agent does everything
tools/      tool calls as steps
llm         model calls as steps
run_models  which model a call goes to
workspace/  files, snapshots, branches, submissions and their scoring
replay/     steps, and the sequencer that records and replays them: start reading there
journal/    the records, their writer and reader, and the state that they add up to
budget/     limits, the clock, and the admission of model calls
"""
