//! The PostgreSQL database: how it is reached, and when it isn't as it should be.

use pinfold_store::{Draft, Postgres, Rotation, Store};
use pinfold_testkit::postgres::Database;
use pinfold_testkit::{assert_has, need};

use crate::contract::ANN;

fn count(store: &Postgres) -> Result<i64, String> {
    let add = || {
        let mut open = store.begin(ANN)?;
        let count = open.number("count")?.unwrap_or(0) + 1;
        open.set("count", count).and_then(|()| open.commit()).map(|()| count)
    };
    add().map_err(|error| error.to_string())
}

#[test]
fn it_fails_while_the_server_is_down_and_goes_on_when_that_is_back() {
    let Some(mut database) = Database::new() else { return };
    let store = Postgres::new(&database.url().replace("test@", "test:hunter2@")).unwrap();
    assert_eq!(count(&store), Ok(1));
    database.stop();
    let error = count(&store).unwrap_err();
    assert!(error.starts_with("PostgreSQL at 127.0.0.1") && !error.contains("hunter2"), "{error}");
    database.start();
    assert_eq!(count(&store), Ok(2));
}

#[test]
fn a_later_format_is_refused_and_left_as_it_is() {
    let Some(database) = Database::new() else { return };
    assert_eq!(count(&Postgres::new(&database.url()).unwrap()), Ok(1));
    database.sql("UPDATE pinfold_schema SET version = 9");
    assert_has!(count(&Postgres::new(&database.url()).unwrap()).unwrap_err(), "a later pinfold wrote it, in format 9");
    assert_eq!(database.sql("SELECT version, value FROM pinfold_schema, pinfold_numbers"), "9|1\n");
}

#[test]
fn a_change_to_the_logs_rows_is_found() {
    let Some(database) = Database::new() else { return };
    let changes = [
        ("UPDATE pinfold_log SET line = replace(line, 'note', 'none') WHERE seq = 2 AND", "record 2 has been edited"),
        ("DELETE FROM pinfold_log WHERE seq = 2 AND", "record 3 stands where record 2"),
        ("DELETE FROM pinfold_log WHERE seq = 3 AND", "the last have been removed"),
        ("DELETE FROM pinfold_log_heads WHERE", "has been removed"),
    ];
    for (workspace, (change, message)) in changes.into_iter().enumerate() {
        let log = Postgres::new(&database.url()).unwrap().log(&workspace.to_string());
        (0..3)
            .for_each(|_| log.append(&[Draft::new("note", &Default::default(), 0).unwrap()], Rotation::NEVER).unwrap());
        assert!(log.verify().unwrap().valid);
        database.sql(&format!("{change} workspace = '{workspace}'"));
        assert_has!(log.verify().unwrap().fault.unwrap().reason, message);
    }
}

#[test]
fn tls_checks_the_servers_certificate() {
    need!("openssl");
    let Some(mut database) = Database::new() else { return };
    let connect = |database: &Database, query: &str| count(&Postgres::new(&(database.url() + query)).unwrap());
    assert_has!(connect(&database, "?sslmode=require").unwrap_err(), "sslmode=disable");
    database.site.shell(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
         $new -subj /CN=authority -keyout ca.key -out ca.crt 2> /dev/null
         $new -subj /CN=server -CA ca.crt -CAkey ca.key -keyout data/server.key -out data/server.crt \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2> /dev/null
         chown --reference data data/server.*; echo 'ssl = on' >> data/postgresql.conf
         echo 'hostssl all all 127.0.0.1/32 trust' > data/pg_hba.conf",
    );
    database.stop();
    database.start();
    assert_has!(connect(&database, "?sslmode=verify-full").unwrap_err(), "certificate");
    assert_has!(connect(&database, "").unwrap_err(), "no encryption");
    let authority = database.site.path("ca.crt");
    assert_eq!(connect(&database, &format!("?sslmode=verify-full&sslrootcert={}", authority.display())), Ok(1));
}
