"""The content of the HTML report and the dashboard. The scripts in static/ render it."""
