CREATE TABLE customers (id integer PRIMARY KEY, card_number text);
