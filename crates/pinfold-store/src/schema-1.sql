CREATE TABLE numbers (
    workspace TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (workspace, agent, name)
) STRICT, WITHOUT ROWID;

-- `total` is the series' sum up to and with this amount, so a window's sum is told by its two ends.
CREATE TABLE amounts (
    workspace TEXT NOT NULL,
    agent TEXT NOT NULL,
    series TEXT NOT NULL,
    expires INTEGER NOT NULL,
    total INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (workspace, agent, series, expires, total)
) STRICT, WITHOUT ROWID;
CREATE INDEX amounts_by_expiry ON amounts (expires);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    digest TEXT NOT NULL,
    state TEXT NOT NULL,
    expires INTEGER NOT NULL,
    json TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_by_digest ON approvals (digest);
CREATE INDEX approvals_by_state ON approvals (state, workspace);
CREATE INDEX approvals_by_expiry ON approvals (expires);
