# shellcheck shell=bash
# Runs the cells of a Bash context. language.h and scanner.h give the protocol.
# Cells share this shell, so its names have a prefix, and it must bear any option that a cell sets.

__glovebox_token=$GLOVEBOX_TOKEN
unset GLOVEBOX_DRIVER GLOVEBOX_TOKEN
exec {__glovebox_input}<&0 {__glovebox_output}>&1 {__glovebox_errors}>&2 </dev/null

# Arguments: the letter, a payload in ASCII, and the stream.
__glovebox_note() {
	builtin printf '\377%s%s%04d%s' "$__glovebox_token" "$1" "${#2}" "$2" >&"${3:-$__glovebox_output}"
}

__glovebox_read() {
	IFS= builtin read -r -d '' -u "$__glovebox_input" "$1"
}

__glovebox_begin() {
	local entry name
	__glovebox_undo=''
	__glovebox_read entry || return
	while __glovebox_read entry && [[ $entry ]]; do
		name=${entry%%=*}
		[[ $name == [A-Za-z_]* && $name != *[^A-Za-z0-9_]* ]] || continue
		__glovebox_undo+="unset $name; $(builtin declare -p "$name" 2>/dev/null || :)"$'\n'
		builtin declare -gx "$entry"
	done
	__glovebox_read __glovebox_code || return
	__glovebox_interrupted=''
	# A trap can leave only one function at a time, so it leaves one before each command until the cell is left.
	trap '__glovebox_interrupted=1; trap "((\${#BASH_SOURCE[@]} == 0)) || return 130" DEBUG' INT
}

__glovebox_error() {
	__glovebox_note N ''
	__glovebox_note F name
	__glovebox_note A "$1"
	__glovebox_note F value
	__glovebox_note A "$2"
	__glovebox_note X ''
}

__glovebox_end() {
	if [[ $__glovebox_interrupted ]]; then
		__glovebox_error Interrupted 'the cell was interrupted'
	elif ((__glovebox_status)); then
		__glovebox_error ExitStatus "$__glovebox_status"
	fi
	__glovebox_note E ''
	__glovebox_note E '' "$__glovebox_errors"
}

__glovebox_code='' __glovebox_options=''
while __glovebox_begin; do
	# It is sourced so that `return` can leave it, while `declare` still makes globals. A stray `break` ends this loop.
	# shellcheck disable=SC1091,SC2016,SC2043
	for _ in once; do
		source /dev/fd/9 9<<<'__glovebox_note B ""; eval "${__glovebox_options:+set -$__glovebox_options;}$__glovebox_code"'
	done
	{
		__glovebox_status=$? __glovebox_options=${-//[^xv]/}
		set +exv # -e is meant for the cell that sets it, and would let a later one end the shell
		trap '' INT
		[[ -z $__glovebox_interrupted ]] || trap - DEBUG
	} 2>/dev/null
	eval "$__glovebox_undo"
	__glovebox_end
done
