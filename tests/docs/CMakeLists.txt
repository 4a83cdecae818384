# Copies each C++ block of the manual to blocks/PAGE/HEADING.inc, or HEADING_2.inc for the second
# under a heading. The tests here give a block its surroundings, include it and check what it did.
# tests/interop/test_manual.py sees to it that no block is left out.
set(blocks ${CMAKE_CURRENT_BINARY_DIR}/blocks)
file(GLOB_RECURSE stale ${blocks}/*)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md
  ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

foreach(page IN LISTS pages)
  get_filename_component(stem ${page} NAME_WE)
  file(MAKE_DIRECTORY ${blocks}/${stem})
  file(READ ${page} rest)
  set(rest "\n${rest}")
  while(rest MATCHES "\n(#+ ([^\n]+)|```([a-z]*)\n(([^`]|`[^`])*)```)(.*)")
    set(heading "${CMAKE_MATCH_2}")
    set(language "${CMAKE_MATCH_3}")
    set(code "${CMAKE_MATCH_4}")
    set(rest "${CMAKE_MATCH_6}")
    if(NOT heading STREQUAL "")
      string(TOLOWER "${heading}" heading)
      string(REGEX REPLACE "[^a-z0-9]+" "_" section "${heading}")
      set(count 0)
    elseif(language STREQUAL "cpp")
      math(EXPR count "${count} + 1")
      string(REGEX REPLACE "_1$" "" name ${section}_${count})
      # A block that is as it was keeps its time, and is not compiled again.
      set(draft ${CMAKE_CURRENT_BINARY_DIR}/draft)
      file(WRITE ${draft} "${code}")
      file(COPY_FILE ${draft} ${blocks}/${stem}/${name}.inc ONLY_IF_DIFFERENT)
      list(REMOVE_ITEM stale ${blocks}/${stem}/${name}.inc)
      if(stem STREQUAL "tutorial")
        string(APPEND tutorial "#include \"tutorial/${name}.inc\"\n")
      endif()
    endif()
  endwhile()
endforeach()
if(stale)
  file(REMOVE ${stale})
endif()

stepgrad_tests(docs)
target_include_directories(test_docs PRIVATE ${blocks})

# The tutorial's blocks are one program, which reads the sample from ./data.
file(CONFIGURE OUTPUT tutorial.cpp CONTENT "${tutorial}")
stepgrad_program(tutorial ${CMAKE_CURRENT_BINARY_DIR}/tutorial.cpp)
target_compile_options(tutorial PRIVATE -O0)
target_include_directories(tutorial PRIVATE ${blocks})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/examples/mnist_sample ${CMAKE_CURRENT_BINARY_DIR}/data SYMBOLIC)
add_test(NAME tutorial COMMAND tutorial)
set_tests_properties(tutorial PROPERTIES PASS_REGULAR_EXPRESSION
  "^float:  9[5-9][.0-9]*%\n4 bits: 9[5-9][.0-9]*%\n.*\nlargest difference: 0\n$")
