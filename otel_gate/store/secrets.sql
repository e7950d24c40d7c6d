-- What lets any process recognise a conversation's secrets in its later messages. Only the intake reads these.
CREATE TABLE secret_hashes (
    conversation BIGINT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    hash TEXT NOT NULL,  -- of the salt and one way to write the secret
    salt TEXT NOT NULL,  -- the id of the queue that first stored it
    length INTEGER NOT NULL,
    number INTEGER NOT NULL,  -- as in its placeholder
    PRIMARY KEY (conversation, hash)
) {without_rowid};
