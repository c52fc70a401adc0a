"""Where jobs run. A worker needs only the data: no store, and no disk shared with the driver."""
