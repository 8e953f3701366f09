#include "trainer/formats/impostor.h"

#include <string.h>

static const char pickle[] = "a PyTorch pickle, which is not read; convert it to safetensors";
static const char utf16[] = "UTF-16 text; save it as UTF-8";
static const char web_page[] = "a web page; download the file itself";

static const struct {
    const char *start, *name;
} impostors[] = {
    {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the file itself"},
    {"PK\x03\x04", pickle},
    {"\x80\x02", pickle},
    {"\x80\x04", pickle},
    {"GGUF", "a GGUF file, which is not read; use the model's safetensors"},
    {"\xff\xfe", utf16},
    {"\xfe\xff", utf16},
    {"<!DOCTYPE", web_page},
    {"<!doctype", web_page},
    {"<html", web_page},
};

const char *dp_name_impostor(const char *start, size_t length) {
    for (int i = 0; i < DP_COUNT(impostors); i++) {
        size_t needed = strlen(impostors[i].start);
        if (length >= needed && memcmp(start, impostors[i].start, needed) == 0)
            return impostors[i].name;
    }
    return NULL;
}
