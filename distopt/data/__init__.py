"""Table reading, schema inference and splitting. Independent of LightGBM and MongoDB."""
