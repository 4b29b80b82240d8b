/* The completion scripts. They know no command: each asks the program, so it is never out of date.
 */
#include "cli/command.h"
#include "cli/complete.h"

/* Bash splits words at ":", "=" and "@" too, and wants only the last piece of a candidate. */
static const char bash[] =
	"# Completion for sandboxctl, from: sandboxctl completion bash\n"
	"_sandboxctl() {\n"
	"	local rest=${COMP_LINE:0:COMP_POINT} words=() piece line program=${1/#\\~/$HOME}\n"
	"	for piece in \"${COMP_WORDS[@]:0:COMP_CWORD+1}\"; do\n"
	"		[[ ${#words[@]} -gt 0 && $rest != [[:space:]]* ]] || words+=('')\n"
	"		rest=${rest#\"${rest%%[![:space:]]*}\"}\n"
	"		words[-1]+=${rest:0:${#piece}}\n"
	"		rest=${rest:${#piece}}\n"
	"	done\n"
	"	local done=$((${#words[-1]} - ${#2}))\n"
	"	COMPREPLY=()\n"
	"	while IFS=$'\\t' read -r line _; do\n"
	"		case $line in\n"
	"		:words) ;;\n"
	"		:folders) compopt -o dirnames ;;\n"
	"		:files)\n"
	"			compopt -o default\n"
	"			[[ ${#COMPREPLY[@]} == 0 ]] ||\n"
	"				mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -f -- "
	"\"$2\" | grep -v '[^[:alnum:]_./-]')\n"
	"			;;\n"
	"		*)\n"
	"			[[ $line != *: ]] || compopt -o nospace\n"
	"			COMPREPLY+=(\"${line:done}\")\n"
	"			;;\n"
	"		esac\n"
	"	done < <(\"$program\" " COMPLETE_WORD " \"${words[@]:1}\" 2>/dev/null)\n"
	"}\n"
	"complete -F _sandboxctl sandboxctl\n";

static const char zsh[] = "#compdef sandboxctl\n"
			  "# Completion for sandboxctl, from: sandboxctl completion zsh\n"
			  "_sandboxctl() {\n"
			  "	local -a lines whole partial\n"
			  "	local line word about ret=1\n"
			  "	lines=(${(f)\"$(${~words[1]} " COMPLETE_WORD
			  " \"${(@Q)words[2,CURRENT-1]}\" \"${(Q)PREFIX}\" 2>/dev/null)\"})\n"
			  "	for line in ${lines[1,-2]}; do\n"
			  "		word=${line%%$'\\t'*} about=${line#*$'\\t'}\n"
			  "		if [[ $word == *: ]]; then\n"
			  "			partial+=($word)\n"
			  "		else\n"
			  "			whole+=(\"${word//:/\\\\:}${about:+:$about}\")\n"
			  "		fi\n"
			  "	done\n"
			  "	_describe -t words word whole && ret=0\n"
			  "	compadd -S '' -a partial && ret=0\n"
			  "	compset -P '--[^=]#='\n"
			  "	case ${lines[-1]} in\n"
			  "	:files) _files && ret=0 ;;\n"
			  "	:folders) _files -/ && ret=0 ;;\n"
			  "	esac\n"
			  "	return ret\n"
			  "}\n"
			  "if [[ ${funcstack[1]} == _sandboxctl ]]; then\n"
			  "	_sandboxctl \"$@\"\n"
			  "else\n"
			  "	compdef _sandboxctl sandboxctl\n"
			  "fi\n";

static int completion(const struct options *options, struct error *err)
{
	const char *shell = options->args[0];

	if (!streq(shell, "bash") && !streq(shell, "zsh")) {
		error_set(err, EINVAL, "there is no completion for \"%s\"", shell);
		return error_hint(err, "give bash or zsh");
	}
	fputs(streq(shell, "bash") ? bash : zsh, stdout);
	return EXIT_SUCCESS;
}

const struct command command_completion = {
	.name = "completion",
	.arguments = "bash|zsh",
	.summary = "Print the script with which a shell completes commands, options and names",
	.details = "An installation has both where the shells look for them. Otherwise, put an "
		   "example in ~/.bashrc, or in ~/.zshrc after compinit.",
	.examples = "  source <(sandboxctl completion bash)\n"
		    "  source <(sandboxctl completion zsh)\n",
	.least_args = 1,
	.most_args = 1,
	.run = completion,
};
