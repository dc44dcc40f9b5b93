"""One job engine, and one set of job tools, for every provider."""
