/*
 * The states are those of ECMA-48: an escape begins a short sequence, a control sequence (CSI) or a string (OSC, DCS,
 * APC, PM, SOS). Their one-byte C1 forms are shown as bad characters, which makes plain text of what follows them.
 *
 * The only questions that may be put to the terminal are those whose answers are fixed or are numbers: its type, its
 * size, the cursor's place, and the default colours, which a guest cannot set.
 */
#include "host/terminal/screen_filter.h"

#include <stdlib.h>
#include <string.h>

#include "lib/util.h"

#define BAD_CHARACTER "\xef\xbf\xbd"
#define DIGITS "0123456789"

enum { BELL = 7, CANCEL = 0x18, SUBSTITUTE = 0x1a, ESCAPE = 0x1b, DELETE = 0x7f };

static const struct {
	const char *prefix, *suffix; /* around the numbers */
	const char *finals;
	const char *numbers; /* those allowed, each between spaces; NULL for any */
} controls[] = {
	{"", "", "@ABCDEFGHIJKLMPSTXZ`abdefgmrsu"}, /* moving, erasing, scrolling and colours */
	{"?", "", "JK"},
	{"", " ", "@Aq"},   /* scrolling sideways; the cursor's shape */
	{"", "$", "rtvxz"}, /* rectangles */
	{"", "!", "p"},	    /* soft reset */
	{"", "", "hl", " 4 20 34 "},
	{"?", "", "hl",
	 " 1 4 5 6 7 9 12 25 45 47 66 69 1000 1002 1003 1004 1005 1006 1007 1015 1016 1034 1047 1048 1049 2004 2026 "},
	{"", "", "c", "  0 "},
	{">", "", "c", "  0 "},
	{"", "", "n", " 5 6 "},
	{"?", "", "n", " 6 "},
	{"", "", "t", " 14 16 18 "},
};

static bool is_one_of(const char *set, char byte)
{
	return byte && strchr(set, byte);
}

static bool is_listed(const char *list, const char *word, size_t size)
{
	for (const char *at = list; (at = strchr(at, ' ')); at++)
		if (strncmp(at + 1, word, size) == 0 && at[1 + size] == ' ')
			return true;
	return false;
}

/* Modes are set several at a time, so the others stay when one is dropped. Returns whether any is left. */
static bool keep_listed(char *numbers, const char *list)
{
	char *end = numbers;
	for (const char *at = numbers; *at; at += *at == ';') {
		size_t size = strcspn(at, ";");
		if (is_listed(list, at, size)) {
			if (end != numbers)
				*end++ = ';';
			end = (char *)memmove(end, at, size) + size;
		}
		at += size;
	}
	*end = '\0';
	return end != numbers;
}

/* text follows the '['. */
static bool allow_control(char *text, char final)
{
	char *numbers = text + is_one_of("?>", *text);
	size_t size = strspn(numbers, DIGITS ";:");
	if (final == 'm' && *text == '>')
		return is_listed(" 4 4; 4;0 4;1 4;2 ", numbers, strlen(numbers)); /* modified keys */
	for (size_t i = 0; i < ARRAY_SIZE(controls); i++) {
		if (*controls[i].prefix != (numbers == text ? '\0' : *text) ||
		    strcmp(controls[i].suffix, numbers + size) != 0 || !is_one_of(controls[i].finals, final))
			continue;
		if (final == 'h' || final == 'l')
			return keep_listed(numbers, controls[i].numbers);
		return !controls[i].numbers || is_listed(controls[i].numbers, numbers, size);
	}
	return false;
}

/* text follows the ']'. Beside the questions, a program may define the numbered colours, and reset them. */
static bool allow_command(const char *text)
{
	if (strncmp(text, "4;", 2) != 0)
		return strcmp(text, "10;?") == 0 || strcmp(text, "11;?") == 0 || strcmp(text, "104") == 0;
	size_t size = strspn(text += 2, DIGITS);
	return size && size <= 3 && strtoul(text, NULL, 10) < 256 && strncmp(text += size, ";rgb:", 5) == 0 &&
	       !text[5 + strspn(text + 5, DIGITS "abcdefABCDEF/")];
}

static bool allow_escape(const char *text, char final)
{
	if (!*text)
		return is_one_of("6789=>DEHMcg", final);
	return !text[1] &&
	       (*text == '#' ? is_one_of("34568", final) : is_one_of("()*+", *text) && is_one_of("0AB", final));
}

static void hold(struct screen_filter *filter, char byte)
{
	if (filter->size < MAX_SEQUENCE_BYTES)
		filter->held[filter->size++] = byte;
}

static char *finish_sequence(struct screen_filter *filter, char final, char *shown)
{
	char *text = filter->held;
	text[filter->size] = '\0';
	bool is_allowed =
		filter->size < MAX_SEQUENCE_BYTES && (filter->state == IN_ESCAPE ? allow_escape(text, final)
						      : filter->state == IN_CSI	 ? allow_control(text + 1, final)
										 : allow_command(text + 1));
	if (is_allowed) {
		screen_modes_follow(&filter->modes, text, final);
		*shown++ = ESCAPE;
		shown = mempcpy(shown, text, strlen(text));
		if (filter->state == IN_OSC_END)
			*shown++ = ESCAPE;
		*shown++ = final;
	}
	filter->state = IN_TEXT;
	return shown;
}

/* Whether the byte may come next in the character that is held. This rules out C1, overlong forms and surrogates. */
static bool continues_character(const struct screen_filter *filter, uint8_t byte)
{
	uint8_t lead = filter->size == 1 ? filter->held[0] : 0;
	return byte >= (lead == 0xc2 || lead == 0xe0 ? 0xa0
			: lead == 0xf0		     ? 0x90
						     : 0x80) &&
	       byte <= (lead == 0xed   ? 0x9f
			: lead == 0xf4 ? 0x8f
				       : 0xbf);
}

static char *take_text(struct screen_filter *filter, uint8_t byte, char *shown)
{
	if (byte < 0x80 || filter->is_eight_bit) {
		*shown++ = (char)(byte >= 0x80 && byte < 0xa0 ? '?' : byte);
	} else if (byte >= 0xc2 && byte <= 0xf4) {
		filter->state = IN_CHARACTER;
		filter->size = 0;
		hold(filter, (char)byte);
	} else {
		shown = mempcpy(shown, BAD_CHARACTER, strlen(BAD_CHARACTER));
	}
	return shown;
}

static char *take_in_sequence(struct screen_filter *filter, uint8_t byte, char *shown)
{
	bool is_first = filter->state == IN_ESCAPE && !filter->size;
	if (byte >= 0x80) {
		filter->state = IN_TEXT;
		return take_text(filter, byte, shown);
	}
	if (is_first && is_one_of("[]PX^_k", (char)byte))
		filter->state = byte == '[' ? IN_CSI : byte == ']' ? IN_OSC : IN_STRING;
	else if (byte >= (filter->state == IN_CSI ? '@' : '0'))
		return finish_sequence(filter, (char)byte, shown);
	hold(filter, (char)byte);
	return shown;
}

static char *take(struct screen_filter *filter, uint8_t byte, char *shown)
{
	if (filter->state == IN_CHARACTER) {
		filter->state = IN_TEXT;
		if (continues_character(filter, byte)) {
			hold(filter, (char)byte);
			if (filter->size == __builtin_clz(~((uint32_t)filter->held[0] << 24)))
				return mempcpy(shown, filter->held, filter->size);
			filter->state = IN_CHARACTER;
			return shown;
		}
		shown = mempcpy(shown, BAD_CHARACTER, strlen(BAD_CHARACTER));
	}
	if ((filter->state == IN_OSC && byte == BELL) || (filter->state == IN_OSC_END && byte == '\\'))
		return finish_sequence(filter, (char)byte, shown);
	if (filter->state == IN_OSC_END || (byte == ESCAPE && filter->state != IN_OSC)) {
		filter->state = IN_ESCAPE;
		filter->size = 0;
	}
	bool in_string = filter->state == IN_OSC || filter->state == IN_STRING;
	if (byte == ESCAPE) {
		filter->state = in_string ? IN_OSC_END : IN_ESCAPE;
		return shown;
	}
	/* A line's end closes a string too, so that a stray escape hides no more than that line. */
	if (byte == CANCEL || byte == SUBSTITUTE || (in_string && byte == '\n')) {
		filter->state = IN_TEXT;
	} else if (in_string) {
		hold(filter, (char)(byte ?: DELETE));
		return shown;
	}
	if (byte >= ' ' && byte != DELETE)
		return (filter->state == IN_TEXT ? take_text : take_in_sequence)(filter, byte, shown);
	/* The bell, tabs, line ends, and the shifts to line drawing. Others start answerbacks and file transfers. */
	if (byte >= BELL && byte <= 0x0f)
		*shown++ = (char)byte;
	return shown;
}

size_t screen_filter_apply(struct screen_filter *filter, const char *output, size_t size, char *shown)
{
	char *end = shown;
	for (size_t i = 0; i < size; i++) {
		if (filter->state == IN_TEXT && output[i] >= ' ' && output[i] < DELETE)
			*end++ = output[i];
		else
			end = take(filter, output[i], end);
	}
	return end - shown;
}

bool screen_is_eight_bit(void)
{
	static const char *const names[] = {"LC_ALL", "LC_CTYPE", "LANG"};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *locale = getenv(names[i]);
		if (locale && *locale)
			return strstr(locale, "8859") || strstr(locale, "@euro");
	}
	return false;
}
