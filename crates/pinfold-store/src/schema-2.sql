CREATE TABLE notes (
    workspace TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    text TEXT NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (workspace, agent, name)
) STRICT;
CREATE INDEX notes_by_expiry ON notes (expires);
