//! The contract that every executor must meet. To hold another to it, add a line to `executors!`.
//!
//! Each test that something is blocked also runs the same program without the rule, where it must work.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod agreement;
mod files;
mod guard;
mod limits;
mod network;
mod processes;
mod subject;

use pinfold_sandbox::Native;
use pinfold_testkit::{again_unprivileged, assert_has};

macro_rules! executors {
    ($($name:ident: $executor:expr, under $folder:literal;)*) => {$(
        mod $name {
            use super::*;
            cases!($executor, $folder;
                files::a_denied_folder_is_closed_and_the_rest_is_open
                files::a_denied_path_answers_permission_denied
                files::a_glob_deny_holds_at_any_depth_from_any_folder
                files::an_exception_opens_a_hole_in_a_deny
                files::a_deny_holds_through_links_and_proc
                files::a_deny_on_a_link_holds_by_its_name
                files::a_parent_cannot_be_renamed_for_the_next_run
                files::renames_into_a_denied_folders_parent_still_work
                files::a_folder_that_cannot_be_searched_is_closed
                files::nothing_outside_the_allowed_folders_is_read_or_changed
                files::a_read_only_folder_inside_a_writable_one_stays_as_it_is
                files::a_write_only_folder_is_not_read
                files::what_cannot_be_read_can_still_be_written
                files::writing_does_not_include_deleting
                files::a_denied_name_is_not_created
                files::an_exception_to_an_allow_is_not_created
                files::an_allowed_path_can_be_created
                files::no_placeholder_appears_in_the_workspace
                files::an_empty_list_allows_nothing
                files::a_rule_that_cannot_be_enforced_is_refused_by_name
                files::a_masked_file_that_the_host_replaces_is_never_shown
                files::a_denied_file_that_the_host_creates_is_masked
                files::a_read_only_file_that_the_host_replaces_is_read_only_again
                guard::the_policy_and_the_state_are_out_of_reach
                guard::hook_settings_are_read_only_and_new_ones_are_set_aside
                guard::gits_configuration_and_hooks_are_read_only_short_of_a_grant
                guard::the_environment_is_an_allowlist
                guard::a_toolchain_on_path_works_without_its_credentials
                guard::other_processes_are_out_of_reach
                guard::calls_that_could_undo_the_sandbox_are_refused
                processes::the_exit_code_and_both_streams_come_back
                processes::a_program_that_cannot_start_says_why
                processes::arguments_arrive_byte_for_byte
                processes::input_arrives_whole
                processes::a_timeout_ends_the_tree_and_keeps_the_output
                processes::the_run_ends_with_the_command_though_a_child_holds_its_output
                processes::a_signal_reaches_the_program
                processes::a_program_that_ignores_the_signal_is_killed
                processes::there_is_a_private_temporary_folder
                processes::the_home_is_private_and_writable
                processes::a_session_home_is_kept
                processes::process_pools_work
                processes::subprocesses_can_be_forbidden
                limits::memory_is_limited_for_the_whole_tree
                limits::processes_are_limited
                limits::cpu_is_limited
                limits::file_size_is_limited
                limits::output_is_limited
                network::off_means_no_tcp
                network::off_means_no_udp
                network::off_means_no_dns
                network::off_means_no_outside_unix_socket
                network::off_leaves_a_programs_own_sockets
                network::an_open_network_still_has_its_unix_sockets_named
                network::a_named_local_service_is_reached_and_no_other
                network::the_proxy_judges_plain_requests_and_tunnels_alike
                network::a_client_that_ignores_the_proxy_is_judged_by_name
                network::a_narrower_deny_beats_a_wildcard
                network::a_closed_port_is_refused_as_outside
                network::a_large_transfer_arrives_whole
                network::a_listen_rule_publishes_a_port
                agreement::the_kernel_agrees_with_the_decision
            );
        }
    )*};
}

macro_rules! cases {
    ($executor:expr, $folder:literal; $($module:ident::$case:ident)*) => {$(
        #[test]
        fn $case() {
            if let Some(subject) = subject::Subject::new($executor, $folder) {
                $module::$case(subject);
            }
        }
    )*};
}

executors! {
    native: Native::default(), under "/var/tmp";
    // The sandbox has a /tmp of its own, so a workspace there is reached by other means.
    native_in_tmp: Native::default(), under "/tmp";
    // As on Ubuntu 24.04, in a session with no cgroup to divide.
    native_on_an_older_kernel: Native { max_landlock_abi: Some(4), without_cgroups: true }, under "/var/tmp";
}

#[test]
fn the_contract_holds_for_an_unprivileged_user() {
    again_unprivileged("native");
}

#[test]
fn without_landlock_nothing_runs() {
    let Some(subject) = subject::Subject::new(Native::default(), "/var/tmp") else { return };
    let job = subject.job(&["touch", "ran"]);
    let policy = subject.safety(subject::OPEN);
    let error =
        pinfold_sandbox::Executor::run(&Native { max_landlock_abi: Some(0), ..Native::default() }, &job, &policy);
    assert_has!(error.unwrap_err(), "it needs Landlock");
    assert!(!subject.has("ran"));
    subject.run(subject::OPEN, &job);
    assert!(subject.has("ran"));
}
