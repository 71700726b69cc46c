//! Each rule, the cases that hold an executor to it, and where an executor differs.
//!
//! A line that starts with `|` names the tiers that get another case in place of the one above. Its text is what a
//! user sees of the difference, and goes into the manual's table. Without a text, only the test's programs differ.

use crate::subject::Tier;

macro_rules! contract {
    ($then:ident!($($argument:tt)*)) => { $then! { ($($argument)*)
        "Denied files, by path or glob":
            files::a_denied_folder_is_closed_and_the_rest_is_open,
            files::a_denied_path_answers_permission_denied,
            files::a_denied_folder_hides_its_entries
                | [Fallback Docker] differences::a_denied_files_size_shows "sizes and times show"
                | [MicroVm] differences::a_denied_entrys_size_shows "sizes and times show, in open folders",
            files::a_glob_deny_holds_at_any_depth_from_any_folder,
            files::an_exception_opens_a_hole_in_a_deny,
            files::a_deny_holds_through_links_and_proc,
            files::a_deny_on_a_link_holds_by_its_name,
            files::a_link_that_cannot_be_read_is_not_followed,
            files::a_parent_cannot_be_renamed_for_the_next_run,
            files::renames_into_a_denied_folders_parent_still_work,
            files::a_folder_that_cannot_be_searched_is_closed
                | [Wasm] differences::no_mode_can_be_changed "",
            files::a_deny_holds_on_the_systems_files,
            files::a_denied_name_is_not_created,
            files::no_placeholder_appears_in_the_workspace,
            agreement::the_kernel_agrees_with_the_decision;
        "Denied files that change outside during the run":
            files::a_denied_file_that_the_host_replaces_stays_closed
                | [Native] differences::a_replaced_file_ends_the_run "a replaced one ends the run",
            files::a_denied_file_that_the_host_creates_is_masked,
            files::a_read_only_file_that_the_host_replaces_is_read_only_again;
        "Allowed files, and `allow_filesystem`":
            files::nothing_outside_the_allowed_folders_is_read_or_changed,
            files::an_exception_to_an_allow_is_not_created,
            files::an_allowed_path_can_be_created,
            files::a_file_that_is_open_alone_is_saved_by_rename,
            files::an_empty_list_allows_nothing,
            files::a_rule_that_cannot_be_enforced_is_refused_by_name;
        "Read, write and delete apart":
            files::a_read_only_folder_inside_a_writable_one_stays_as_it_is,
            files::a_write_only_folder_is_not_read,
            files::what_cannot_be_read_can_still_be_written,
            files::writing_does_not_include_deleting;
        "Writing allowed by glob":
            files::an_allow_by_glob_opens_only_what_it_matches
                | [Native] differences::an_allow_by_glob_is_refused "refused by name, unless staged";
        "The policy, the state, hooks' settings and git's":
            guard::the_policy_and_the_state_are_out_of_reach,
            guard::hook_settings_are_neither_changed_nor_made
                | [Native] differences::new_hook_settings_are_set_aside "new settings are set aside afterwards",
            guard::gits_configuration_and_hooks_are_read_only_short_of_a_grant;
        "Staged changes":
            staging::changes_are_kept_apart_until_they_are_applied,
            staging::without_a_stage_a_change_is_made_at_once
                | [MicroVm] differences::every_run_is_staged "every run is staged",
            staging::a_change_that_a_rule_forbids_is_named,
            staging::what_cannot_be_read_stays_closed,
            staging::what_may_be_written_and_not_read_loses_nothing,
            staging::times_and_paths_are_as_with_no_stage,
            staging::a_file_that_changes_outside_meanwhile_drops_the_set;
        "No network":
            network::off_means_no_tcp,
            network::off_means_no_udp
                | [MicroVm] differences::no_datagram_leaves "no UDP even if it is open",
            network::off_means_no_dns,
            network::its_own_names_can_be_served_on
                | [Wasm] differences::only_a_published_port_is_listened_on "",
            network::off_leaves_a_programs_own_sockets
                | [Wasm] differences::only_a_published_port_is_listened_on "no servers of its own either";
        "Allowed hosts":
            network::a_named_local_service_is_reached_and_no_other,
            network::the_proxy_judges_plain_requests_and_tunnels_alike
                | [Wasm] network::a_client_that_ignores_the_proxy_is_judged_by_name "",
            network::a_client_that_ignores_the_proxy_is_judged_by_name,
            network::a_narrower_deny_beats_a_wildcard,
            network::a_closed_port_is_refused_as_outside,
            network::a_large_transfer_arrives_whole;
        "`network:listen`":
            network::a_listen_rule_publishes_a_port;
        "`network:unix`":
            network::off_means_no_outside_unix_socket
                | [Wasm] differences::there_are_no_unix_sockets "has none",
            network::an_open_network_still_has_its_unix_sockets_named
                | [Wasm] differences::there_are_no_unix_sockets "";
        "`allow_subprocess`, `max_processes`":
            processes::subprocesses_can_be_forbidden
                | [Wasm] differences::there_is_no_other_process "always one process, with one thread",
            processes::process_pools_work
                | [Wasm] differences::there_is_no_other_process "",
            limits::processes_are_limited
                | [Wasm] differences::there_is_no_other_process "";
        "`max_memory`":
            limits::memory_is_limited,
            limits::memory_is_limited_for_the_whole_tree
                | [Wasm] differences::there_is_no_other_process "",
            limits::temporary_files_count_as_memory
                | [Fallback Wasm] differences::temporary_files_are_on_disk "temporary files don't count";
        "`max_cpus`, `max_file_size`, `max_output`":
            limits::cpu_is_limited,
            limits::file_size_is_limited,
            limits::output_is_limited;
        "`timeout`":
            processes::a_timeout_ends_a_loop_and_a_sleep,
            processes::a_timeout_ends_the_tree_and_keeps_the_output
                | [Wasm] differences::there_is_no_other_process "",
            processes::the_run_ends_with_the_command_though_a_child_holds_its_output
                | [Wasm] differences::there_is_no_other_process "";
        "`env`, `home`, a private temporary folder":
            guard::the_environment_is_an_allowlist,
            processes::there_is_a_private_temporary_folder,
            processes::the_home_is_private_and_writable,
            processes::a_session_home_is_kept;
        "The host's processes and kernel are out of reach":
            guard::other_processes_are_out_of_reach
                | [Wasm] differences::there_is_no_other_process "",
            guard::calls_that_could_undo_the_sandbox_are_refused
                | [Wasm] differences::there_is_no_other_process "";
        "The host's programs":
            guard::a_toolchain_on_path_works_without_its_credentials
                | [Docker] differences::the_hosts_toolchains_are_not_there "the image's instead"
                | [Wasm] differences::the_hosts_toolchains_are_not_there "`.wasm` files and `python3` instead",
            processes::a_program_that_cannot_start_says_why
                | [Wasm] modules::what_is_no_wasi_command_says_why "";
        "Arguments, streams, exit codes and signals":
            processes::the_exit_code_and_both_streams_come_back,
            processes::input_arrives_whole,
            processes::ordinary_python_works,
            processes::a_terminal_that_it_makes_is_its_own
                | [Wasm] differences::there_is_no_other_process "",
            processes::arguments_arrive_byte_for_byte
                | [Wasm] differences::arguments_are_text "arguments are UTF-8",
            processes::a_signal_reaches_the_program
                | [Wasm] differences::a_signal_ends_it "no signal handlers",
            processes::a_program_that_ignores_the_signal_is_killed
                | [Wasm] differences::a_signal_ends_it "",
            processes::signals_and_streams_are_as_outside
                | [Wasm] differences::the_streams_have_no_paths "no `/dev/stdout`";
    }};
}

macro_rules! tests {
    (($executor:expr, $folder:literal)
     $($rule:literal: $($module:ident::$case:ident $(| [$($tier:ident)*] $its:ident::$other:ident $text:literal)*),*;)*) => {$($(
        #[test]
        fn $case() {
            let Some(subject) = $executor.and_then(|it| subject::Subject::of_tier(it, $folder, &TIER)) else { return };
            $(if [$(subject::Tier::$tier),*].contains(&subject.tier) {
                return $its::$other(subject);
            })*
            $module::$case(subject);
        }
    )*)*};
}

macro_rules! rows {
    (() $($rule:literal: $($module:ident::$case:ident $(| [$($tier:ident)*] $its:ident::$other:ident $text:literal)*),*;)*) => {
        [$(($rule, vec![$($($((Tier::$tier, $text),)*)*)*])),*]
    };
}

#[test]
fn the_manual_has_the_table_that_these_cases_make() {
    let mut table =
        "| Rule | Native | Fallback | Docker | WASM | MicroVM |\n| --- | --- | --- | --- | --- | --- |\n".to_owned();
    for (rule, differences) in contract!(rows!()) {
        let cells = [Tier::Native, Tier::Fallback, Tier::Docker, Tier::Wasm, Tier::MicroVm].map(|tier| {
            let its = differences.iter().filter(|(its, text): &&(Tier, &str)| *its == tier && !text.is_empty());
            Some(Vec::from_iter(its.map(|(_, text)| *text)).join("; "))
                .filter(|text| !text.is_empty())
                .unwrap_or("✓".into())
        });
        table += &format!("| {rule} | {} |\n", cells.join(" | "));
    }
    assert!(include_str!("../../../../docs/executors.md").contains(&format!("\n{table}\n")), "it should be:\n{table}");
}
