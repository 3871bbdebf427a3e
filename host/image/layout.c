/* Finds the image in an OCI layout or in what `docker save` wrote, checks its digests, and applies its layers. */
#include <fcntl.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/json.h"
#include "host/image/import.h"

#define DIGEST_PREFIX "sha256:"
#define DOCKER_MANIFEST "manifest.json"

enum { MAX_JSON_BYTES = 8 << 20, MAX_LAYERS = 1024, MAX_INDEX_DEPTH = 8, DIGEST_DIGITS = 64 };

struct layout {
	struct import *import;
	struct draft *draft;
	int folder;
	struct draft_node *unpacked; /* if there is no folder */
};

/* A file of the layout, and the digest that it must have; empty if none is known. */
struct part {
	char path[PATH_MAX];
	struct digest digest;
};

static int open_file(const struct layout *layout, const char *path)
{
	if (layout->folder < 0) {
		const struct draft_node *node = draft_resolve(layout->draft, layout->unpacked, path, false);
		errno = ENOENT;
		if (!node || !S_ISREG(node->inode.mode) || !node->inode.size)
			return -1;
		return openat(layout->draft->folder, image_file_name(node->inode.data).text, O_RDONLY | O_CLOEXEC);
	}
	int fd = open_resolving(layout->folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, RESOLVE_BENEATH);
	struct stat status;
	if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))) {
		close_fd(&fd);
		errno = EINVAL;
	}
	return fd;
}

static bool has_file(const struct layout *layout, const char *path)
{
	AUTO_CLOSE int fd = open_file(layout, path);
	return fd >= 0;
}

static int open_part(const struct layout *layout, const struct part *part)
{
	int fd = open_file(layout, part->path);
	if (fd < 0) {
		draft_fail(layout->draft, "%.400s: %s", part->path,
			   errno == EXDEV ? "it leaves the root" : strerror(errno));
		return -1;
	}
	struct digest found;
	if (part->digest.text[0] &&
	    (!import_digest(layout->import, fd, &found) || strcmp(found.text, part->digest.text) != 0)) {
		draft_fail(layout->draft, "%.400s does not match its digest; fetch the image again", part->path);
		close_fd(&fd);
	}
	return fd;
}

static json_t *load_json(const struct layout *layout, const struct part *part)
{
	AUTO_CLOSE int fd = open_part(layout, part);
	AUTO_TEXT struct text text = {0};
	if (fd < 0 || !read_all(fd, &text, MAX_JSON_BYTES)) {
		draft_fail(layout->draft, "%.400s: %m", part->path);
		return NULL;
	}
	json_error_t error;
	json_t *document = json_loadb(text.bytes ?: "", text.size, 0, &error);
	if (!document)
		draft_fail(layout->draft, "%.400s is not JSON: %s", part->path, error.text);
	return document;
}

static bool starts_with_digits(const char *text)
{
	return strspn(text, "0123456789abcdef") == DIGEST_DIGITS;
}

/* OCI refers to a part by a descriptor. Docker gives a path, whose last name is mostly the digest. */
static bool find_part(const struct layout *layout, const json_t *reference, struct part *part)
{
	const char *path = json_string_value(reference), *digest = json_text_or_empty(reference, "digest");
	*part = (struct part){0};
	if (path) {
		const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
		snprintf(part->path, sizeof part->path, "%s", path);
		if (starts_with_digits(name) && (!name[DIGEST_DIGITS] || strcmp(name + DIGEST_DIGITS, ".json") == 0))
			snprintf(part->digest.text, sizeof part->digest.text, DIGEST_PREFIX "%.64s", name);
		return true;
	}
	if (strlen(digest) != sizeof part->digest.text - 1 ||
	    strncmp(digest, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) != 0 ||
	    !starts_with_digits(digest + strlen(DIGEST_PREFIX)))
		return draft_fail(layout->draft, "'%.200s' is not a SHA-256 digest", digest);
	memcpy(part->digest.text, digest, sizeof part->digest.text);
	snprintf(part->path, sizeof part->path, "blobs/sha256/%s", digest + strlen(DIGEST_PREFIX));
	return true;
}

static json_t *load_part(const struct layout *layout, const json_t *reference)
{
	struct part part;
	return find_part(layout, reference, &part) ? load_json(layout, &part) : NULL;
}

static bool suits_platform(const json_t *platform)
{
	const char *architecture = json_text_or_empty(platform, "architecture"),
		   *system = json_text_or_empty(platform, "os");
	return (!*architecture || strcmp(architecture, "amd64") == 0) && (!*system || strcmp(system, "linux") == 0);
}

static bool is_wanted_tag(const char *tag, const char *name)
{
	size_t length = strlen(name);
	const char *own_tag = strrchr(name, ':');
	return (strncmp(tag, name, length) == 0 && (!tag[length] || strcmp(tag + length, ":latest") == 0)) ||
	       (own_tag && strcmp(tag, own_tag + 1) == 0);
}

static bool has_name(const json_t *candidate, const char *name)
{
	const json_t *tags = json_object_get(candidate, "RepoTags");
	for (size_t i = 0; i < json_array_size(tags); i++)
		if (is_wanted_tag(json_string_value(json_array_get(tags, i)) ?: "", name))
			return true;
	return is_wanted_tag(
		json_text_or_empty(json_object_get(candidate, "annotations"), "org.opencontainers.image.ref.name"),
		name);
}

/* Several for our platform are variants of one image, with the plainest first. Others are told apart by name. */
static json_t *choose(const struct layout *layout, const json_t *candidates)
{
	json_t *first = NULL;
	size_t count = 0;
	for (size_t i = 0; i < json_array_size(candidates); i++) {
		json_t *candidate = json_array_get(candidates, i), *platform = json_object_get(candidate, "platform");
		if (!suits_platform(platform))
			continue;
		if (has_name(candidate, layout->import->name))
			return candidate;
		count += !first || !platform;
		first = first ?: candidate;
	}
	if (count != 1)
		draft_fail(layout->draft, count ? "it holds several images; give the tag of one as the NAME"
						: "it holds no image for linux/amd64");
	return count == 1 ? first : NULL;
}

static bool keep_settings(struct draft *draft, const json_t *settings)
{
	const char *workdir = json_text_or_empty(settings, "WorkingDir");
	const json_t *variables = json_object_get(settings, "Env");
	text_printf(&draft->settings, "%s%c%s%s%c", json_text_or_empty(settings, "User"), 0,
		    *workdir && *workdir != '/' ? "/" : "", workdir, 0);
	for (size_t i = 0; i < json_array_size(variables); i++) {
		const char *variable = json_string_value(json_array_get(variables, i));
		if (variable && variable[0] != '=' && strchr(variable, '='))
			text_append(&draft->settings, variable, strlen(variable) + 1);
	}
	if (draft->settings.size > IMAGE_MAX_SETTINGS_BYTES || strlen(workdir) >= PATH_MAX - 1)
		return draft_fail(draft, "its environment is past the limit of %d MiB, or its working folder too long",
				  IMAGE_MAX_SETTINGS_BYTES >> 20);
	return draft_resolve(draft, draft->root, workdir, true);
}

static bool apply_layer(const struct layout *layout, const json_t *reference, const char *plain_digest)
{
	struct part part;
	AUTO_CLOSE int fd = find_part(layout, reference, &part) ? open_part(layout, &part) : -1;
	struct digest found;
	layout->draft->layer++;
	return fd >= 0 && import_tar(layout->import, fd, &found) &&
	       (strcmp(found.text, plain_digest) == 0 ||
		draft_fail(layout->draft, "the layer %.400s does not match its digest; fetch the image again",
			   part.path));
}

static bool apply_image(const struct layout *layout, const json_t *config_reference, const json_t *layers)
{
	json_auto_t *config = load_part(layout, config_reference);
	if (!config)
		return false;
	if (!suits_platform(config))
		return draft_fail(layout->draft, "the image is for %.40s/%.40s, and glovebox runs only linux/amd64",
				  json_text_or_empty(config, "os"), json_text_or_empty(config, "architecture"));
	const json_t *digests = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
	if (json_array_size(layers) > MAX_LAYERS)
		return draft_fail(layout->draft, "more than %d layers, which is the limit for an image", MAX_LAYERS);
	if (json_array_size(digests) != json_array_size(layers))
		return draft_fail(layout->draft, "its manifest and its configuration list different layers");
	for (size_t i = 0; i < json_array_size(layers); i++)
		if (!apply_layer(layout, json_array_get(layers, i),
				 json_string_value(json_array_get(digests, i)) ?: ""))
			return false;
	return keep_settings(layout->draft, json_object_get(config, "config"));
}

static bool apply_docker(const struct layout *layout)
{
	json_auto_t *images = load_json(layout, &(struct part){DOCKER_MANIFEST});
	const json_t *image = images ? choose(layout, images) : NULL;
	return image && apply_image(layout, json_object_get(image, "Config"), json_object_get(image, "Layers"));
}

static bool apply_oci(const struct layout *layout)
{
	json_auto_t *document = load_json(layout, &(struct part){"index.json"});
	for (int depth = 0; document && depth < MAX_INDEX_DEPTH; depth++) {
		if (json_object_get(document, "config"))
			return apply_image(layout, json_object_get(document, "config"),
					   json_object_get(document, "layers"));
		const json_t *chosen = choose(layout, json_object_get(document, "manifests"));
		json_t *next = chosen ? load_part(layout, chosen) : NULL;
		json_decref(document);
		document = next;
	}
	return draft_fail(layout->draft, "its indexes nest deeper than the limit of %d", MAX_INDEX_DEPTH);
}

/* A root filesystem may have a manifest.json of its own, but hardly one that lists layers. */
static bool is_docker(const struct layout *layout)
{
	AUTO_CLOSE int fd = open_file(layout, DOCKER_MANIFEST);
	AUTO_TEXT struct text text = {0};
	return fd >= 0 && read_all(fd, &text, MAX_JSON_BYTES) && text.size && strstr(text.bytes, "\"Layers\"");
}

bool import_is_layout(struct import *import, int folder)
{
	struct layout layout = {import, &import->draft, folder, import->draft.root};
	return has_file(&layout, "oci-layout") || is_docker(&layout);
}

bool import_layout(struct import *import, int folder)
{
	struct draft *draft = &import->draft;
	struct layout layout = {import, draft, folder, draft->root};
	import->is_nested = folder < 0;
	draft->content_bytes = 0;
	draft->root = draft_add_node(draft);
	return draft->root && (is_docker(&layout) ? apply_docker(&layout) : apply_oci(&layout));
}
