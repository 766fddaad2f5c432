"""From a triage to a ranked plan: what holds the time, how little it could hold, and the next step."""
