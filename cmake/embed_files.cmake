# cmake -DOUTPUT=FILE.cc -DFILES=LIST -P embed_files.cmake
# Writes the definition of EmbeddedFiles(), which gives each file's name and bytes.

string(REPEAT "." 128 line_of_text)
set(rows "")
foreach(file IN LISTS FILES)
  get_filename_component(name ${file} NAME)
  file(READ ${file} hex HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escapes "${hex}")
  string(REGEX REPLACE "${line_of_text}" "\\0\"\n\"" escapes "${escapes}")
  string(APPEND rows "{\"${name}\", \"${escapes}\"sv},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"server/http/page/embedded_files.h\"
std::span<const spillway::EmbeddedFile> spillway::EmbeddedFiles() {
using namespace std::literals;
static constexpr EmbeddedFile kFiles[] = {
${rows}};
return kFiles;
}
")
