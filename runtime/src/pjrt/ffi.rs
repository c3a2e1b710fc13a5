//! The part of the PJRT C API that we call, as of version 0.81. Later plugins take these sizes too.
//!
//! Field names are the header's, so that a test can compare every offset with it.

use std::ffi::{c_int, c_void};

/// A pointer to one of the plugin's opaque objects.
pub type Handle = *mut c_void;
type Text = *const u8;

pub const MAJOR_VERSION: c_int = 0;
pub const NAMED_STRING: c_int = 0;
pub const NAMED_INT64: c_int = 1;
pub const NAMED_INT64_LIST: c_int = 2;
pub const NAMED_FLOAT: c_int = 3;
pub const NAMED_BOOL: c_int = 4;
pub const LAYOUT_TILED: c_int = 0;
pub const HOST_BUFFER_COPIED: c_int = 0;
pub const HOST_BUFFER_SHARED: c_int = 2;

/// The arguments of one API function.
pub trait Call {
    const NAME: &'static str;
    /// The function's index among those of `PJRT_Api`.
    const SLOT: usize;
}

macro_rules! c_structs {
    ($($c_name:literal $(= $slot:literal)? $name:ident { $($field:ident: $ty:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                pub struct_size: usize,
                pub extension_start: Handle,
                $(pub $field: $ty,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    let struct_size = size_of::<Self>();
                    // SAFETY: every field is a number, a raw pointer, an optional function or such a struct.
                    Self { struct_size, ..unsafe { std::mem::zeroed() } }
                }
            }

            $(impl Call for $name {
                const NAME: &'static str = $c_name;
                const SLOT: usize = $slot;
            })?
        )*

        /// C expressions with the values that this file takes them to have.
        #[cfg(test)]
        fn layout() -> Vec<(String, usize)> {
            let mut facts = Vec::new();
            $(
                let c_type = [$c_name, $({ let _ = $slot; "_Args" })?].concat();
                $(facts.push((
                    format!("offsetof(PJRT_Api, {})", $c_name),
                    size_of::<ApiHeader>() + $slot * size_of::<Handle>(),
                ));)?
                facts.push((format!("sizeof({c_type})"), size_of::<$name>()));
                $(
                    let field = stringify!($field).trim_start_matches("r#");
                    let offset = std::mem::offset_of!($name, $field);
                    facts.push((format!("offsetof({c_type}, {field})"), offset));
                    facts.push((format!("sizeof((({c_type}*)0)->{field})"), size_of::<$ty>()));
                )*
            )*
            facts
        }
    };
}

/// What comes before the function pointers in `PJRT_Api`.
#[repr(C)]
pub struct ApiHeader {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub version: ApiVersion,
}

c_structs! {
    "PJRT_Api_Version" ApiVersion { major_version: c_int, minor_version: c_int }
    "PJRT_NamedValue" NamedValue {
        name: Text, name_size: usize, r#type: c_int, int64_value: i64, value_size: usize,
    }
    "PJRT_Program" Program { code: Text, code_size: usize, format: Text, format_size: usize }
    "PJRT_ExecuteOptions" ExecuteOptions {
        send_callbacks: Handle, recv_callbacks: Handle, num_send_ops: usize, num_recv_ops: usize,
        launch_id: c_int, non_donatable_input_indices: *const i64,
        num_non_donatable_input_indices: usize, context: Handle, call_location: Text,
        num_tasks: usize, task_ids: Handle, incarnation_ids: Handle,
    }
    "PJRT_Buffer_MemoryLayout_Tiled" TiledLayout {
        minor_to_major: *const i64, minor_to_major_size: usize, tile_dims: *const i64,
        tile_dim_sizes: *const usize, num_tiles: usize,
    }
    "PJRT_Buffer_MemoryLayout" MemoryLayout { tiled: TiledLayout, r#type: c_int }
    "PJRT_Error_Destroy" = 0 ErrorDestroy { error: Handle }
    "PJRT_Error_Message" = 1 ErrorMessage { error: Handle, message: Text, message_size: usize }
    "PJRT_Plugin_Initialize" = 3 PluginInitialize {}
    "PJRT_Plugin_Attributes" = 4 PluginAttributes { attributes: *const NamedValue, num_attributes: usize }
    "PJRT_Event_Destroy" = 5 EventDestroy { event: Handle }
    "PJRT_Event_Await" = 8 EventAwait { event: Handle }
    "PJRT_Client_Create" = 10 ClientCreate {
        create_options: *const NamedValue, num_options: usize, kv_get_callback: Handle,
        kv_get_user_arg: Handle, kv_put_callback: Handle, kv_put_user_arg: Handle, client: Handle,
        kv_try_get_callback: Handle, kv_try_get_user_arg: Handle,
    }
    "PJRT_Client_Destroy" = 11 ClientDestroy { client: Handle }
    "PJRT_Client_PlatformVersion" = 14 ClientPlatformVersion {
        client: Handle, platform_version: Text, platform_version_size: usize,
    }
    "PJRT_Client_PlatformName" = 12 ClientPlatformName {
        client: Handle, platform_name: Text, platform_name_size: usize,
    }
    "PJRT_Client_AddressableDevices" = 16 ClientAddressableDevices {
        client: Handle, addressable_devices: *const Handle, num_addressable_devices: usize,
    }
    "PJRT_Client_Compile" = 20 ClientCompile {
        client: Handle, program: *const Program, compile_options: Text,
        compile_options_size: usize, executable: Handle,
    }
    "PJRT_Client_BufferFromHostBuffer" = 22 BufferFromHost {
        client: Handle, data: *const u8, r#type: c_int, dims: *const i64, num_dims: usize,
        byte_strides: *const i64, num_byte_strides: usize, host_buffer_semantics: c_int,
        device: Handle, memory: Handle, device_layout: Handle, done_with_host_buffer: Handle,
        buffer: Handle,
    }
    "PJRT_DeviceDescription_Id" = 23 DescriptionId { device_description: Handle, id: c_int }
    "PJRT_DeviceDescription_Attributes" = 25 DescriptionAttributes {
        device_description: Handle, num_attributes: usize, attributes: *const NamedValue,
    }
    "PJRT_DeviceDescription_Kind" = 26 DescriptionKind {
        device_description: Handle, device_kind: Text, device_kind_size: usize,
    }
    "PJRT_Device_GetDescription" = 29 DeviceDescription { device: Handle, device_description: Handle }
    "PJRT_Executable_Destroy" = 40 ExecutableDestroy { executable: Handle }
    "PJRT_Executable_NumOutputs" = 44 ExecutableNumOutputs { executable: Handle, num_outputs: usize }
    "PJRT_Executable_Serialize" = 49 ExecutableSerialize {
        executable: Handle, serialized_bytes: Text, serialized_bytes_size: usize,
        serialized_executable: Handle,
        serialized_executable_deleter: Option<unsafe extern "C" fn(Handle)>,
    }
    "PJRT_LoadedExecutable_Destroy" = 50 LoadedDestroy { executable: Handle }
    "PJRT_LoadedExecutable_GetExecutable" = 51 LoadedGetExecutable {
        loaded_executable: Handle, executable: Handle,
    }
    "PJRT_LoadedExecutable_AddressableDevices" = 52 LoadedDevices {
        executable: Handle, addressable_devices: *const Handle, num_addressable_devices: usize,
    }
    "PJRT_LoadedExecutable_Execute" = 55 LoadedExecute {
        executable: Handle, options: *mut ExecuteOptions, argument_lists: *const *const Handle,
        num_devices: usize, num_args: usize, output_lists: *const *mut Handle,
        device_complete_events: *mut Handle, execute_device: Handle,
    }
    "PJRT_Executable_DeserializeAndLoad" = 56 DeserializeAndLoad {
        client: Handle, serialized_executable: Text, serialized_executable_size: usize,
        loaded_executable: Handle, overridden_serialized_compile_options: Text,
        overridden_serialized_compile_options_size: usize,
    }
    "PJRT_Buffer_Destroy" = 58 BufferDestroy { buffer: Handle }
    "PJRT_Buffer_OnDeviceSizeInBytes" = 64 BufferSize { buffer: Handle, on_device_size_in_bytes: usize }
    "PJRT_Buffer_ToHostBuffer" = 70 BufferToHost {
        src: Handle, host_layout: *mut MemoryLayout, dst: *mut u8, dst_size: usize, event: Handle,
    }
    "PJRT_Buffer_OpaqueDeviceMemoryDataPointer" = 76 BufferPointer { buffer: Handle, device_memory_ptr: Handle }
    "PJRT_TopologyDescription_Create" = 82 TopologyCreate {
        topology_name: Text, topology_name_size: usize, create_options: *const NamedValue,
        num_options: usize, topology: Handle,
    }
    "PJRT_TopologyDescription_Destroy" = 83 TopologyDestroy { topology: Handle }
    "PJRT_TopologyDescription_PlatformName" = 84 TopologyPlatformName {
        topology: Handle, platform_name: Text, platform_name_size: usize,
    }
    "PJRT_TopologyDescription_GetDeviceDescriptions" = 86 TopologyDescriptions {
        topology: Handle, descriptions: *const Handle, num_descriptions: usize,
    }
    "PJRT_Compile" = 89 Compile {
        topology: Handle, program: *const Program, compile_options: Text,
        compile_options_size: usize, client: Handle, executable: Handle,
    }
    "PJRT_Executable_GetCompiledMemoryStats" = 96 MemoryStats {
        executable: Handle, generated_code_size_in_bytes: i64, argument_size_in_bytes: i64,
        output_size_in_bytes: i64, alias_size_in_bytes: i64, temp_size_in_bytes: i64,
        host_generated_code_size_in_bytes: i64, host_argument_size_in_bytes: i64,
        host_output_size_in_bytes: i64, host_alias_size_in_bytes: i64, host_temp_size_in_bytes: i64,
        peak_memory_in_bytes: i64,
    }
}

/// The values of `PJRT_Buffer_Type`, from 1 on, with the header's names.
pub const BUFFER_TYPES: [(tf2hlo_tensor::DType, &str); 15] = {
    use tf2hlo_tensor::DType::*;
    [
        (Bool, "PRED"),
        (I8, "S8"),
        (I16, "S16"),
        (I32, "S32"),
        (I64, "S64"),
        (U8, "U8"),
        (U16, "U16"),
        (U32, "U32"),
        (U64, "U64"),
        (F16, "F16"),
        (F32, "F32"),
        (F64, "F64"),
        (BF16, "BF16"),
        (C64, "C64"),
        (C128, "C128"),
    ]
};

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The C compiler checks each fact against the header in the plugin's wheel.
    #[test]
    fn layouts_match_the_plugins_header() {
        let mut facts = layout();
        for (index, (_, name)) in BUFFER_TYPES.iter().enumerate() {
            facts.push((format!("PJRT_Buffer_Type_{name}"), index + 1));
        }
        for (name, value) in [
            ("PJRT_API_MAJOR", MAJOR_VERSION),
            ("PJRT_NamedValue_kString", NAMED_STRING),
            ("PJRT_NamedValue_kInt64", NAMED_INT64),
            ("PJRT_NamedValue_kInt64List", NAMED_INT64_LIST),
            ("PJRT_NamedValue_kFloat", NAMED_FLOAT),
            ("PJRT_NamedValue_kBool", NAMED_BOOL),
            ("PJRT_Buffer_MemoryLayout_Type_Tiled", LAYOUT_TILED),
            ("PJRT_HostBufferSemantics_kImmutableOnlyDuringCall", HOST_BUFFER_COPIED),
            ("PJRT_HostBufferSemantics_kImmutableZeroCopy", HOST_BUFFER_SHARED),
        ] {
            facts.push((name.to_owned(), value as usize));
        }
        let mut source = "#include \"pjrt_c_api.h\"\n".to_owned();
        for (expression, value) in facts {
            source += &format!("static_assert({expression} == {value}, \"{expression}\");\n");
        }
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("layout.cc");
        std::fs::write(&file, source).unwrap();
        let plugin = tf2hlo_targets::Platform::Cpu.plugin_to_run(None).unwrap();
        let include = plugin.with_file_name("include");
        let mut compiler = Command::new("c++");
        let output = compiler.args(["-fsyntax-only", "-I"]).arg(include).arg(file).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
