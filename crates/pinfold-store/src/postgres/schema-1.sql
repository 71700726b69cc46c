-- Names are bytes, since text can't hold a NUL and is ordered by the locale.
CREATE TABLE pinfold_numbers (
    workspace text NOT NULL,
    agent text NOT NULL,
    name bytea NOT NULL,
    value bigint NOT NULL,
    PRIMARY KEY (workspace, agent, name)
);

-- `total` is the series' sum up to and with this amount, so a window's sum is told by its two ends.
CREATE TABLE pinfold_amounts (
    workspace text NOT NULL,
    agent text NOT NULL,
    series bytea NOT NULL,
    expires bigint NOT NULL,
    total bigint NOT NULL,
    amount bigint NOT NULL,
    PRIMARY KEY (workspace, agent, series, expires, total)
);
CREATE INDEX ON pinfold_amounts (expires);

CREATE TABLE pinfold_notes (
    workspace text NOT NULL,
    agent text NOT NULL,
    name bytea NOT NULL,
    text bytea NOT NULL,
    expires bigint NOT NULL,
    PRIMARY KEY (workspace, agent, name)
);
CREATE INDEX ON pinfold_notes (expires);

CREATE TABLE pinfold_approvals (
    id text PRIMARY KEY,
    workspace text NOT NULL,
    digest text NOT NULL,
    state text NOT NULL,
    expires bigint NOT NULL,
    json text NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX ON pinfold_approvals (digest);
CREATE INDEX ON pinfold_approvals (state, workspace);
CREATE INDEX ON pinfold_approvals (expires);

-- Where each log ends. A writer locks its row.
CREATE TABLE pinfold_log_heads (
    workspace text PRIMARY KEY,
    part bigint NOT NULL,
    length bigint NOT NULL,
    seq bigint NOT NULL,
    hash text NOT NULL
);

-- `line` is text and not jsonb, since the hash is of its very bytes.
CREATE TABLE pinfold_log (
    workspace text NOT NULL,
    seq bigint NOT NULL,
    part bigint NOT NULL,
    line text NOT NULL,
    PRIMARY KEY (workspace, seq)
);
CREATE INDEX ON pinfold_log (workspace, part, seq);
